"""A small made-up database."""

import numpy
import pandas

START = numpy.datetime64("2024-01-01")


def shop(customers=120, orders=900, seed=0):
    random = numpy.random.default_rng(seed)
    return {
        "customers": pandas.DataFrame(
            {
                "id": 100 + numpy.arange(customers),
                "plan": random.choice(["basic", "pro"], customers),
                "age": random.normal(40, 9, customers).round(1),
            }
        ),
        "products": pandas.DataFrame(
            {"sku": [f"P-{at}" for at in range(9)], "price": random.random(9)}
        ),
        "orders": pandas.DataFrame(
            {
                "order_id": numpy.arange(orders),
                "customer_id": 100 + random.integers(customers, size=orders),
                "date": (dates := START + random.integers(360, size=orders)),
                "shipped": dates + random.integers(1, 30, size=orders),
                "total": random.lognormal(3, 1, orders).round(2),
            }
        ),
        "order_lines": pandas.DataFrame(
            {
                "order_id": random.integers(orders, size=2 * orders),
                "article": [f"P-{at}" for at in random.integers(9, size=2 * orders)],
                "count": random.integers(1, 5, size=2 * orders),
            }
        ),
    }


def ordered_within(tables, first, last):
    """For each customer and date: has she an order from `first` to `last` days after it?"""
    orders, found = tables["orders"], []
    for date in START + numpy.arange(60, 330, 30):
        active = orders.customer_id[orders.date.between(date + first, date + last)]
        ids = tables["customers"].id
        found.append(
            pandas.DataFrame({"customer_id": ids, "date": date, "active": ids.isin(active)})
        )
    return pandas.concat(found, ignore_index=True)
