"""Learn solubility, and plot the test predictions' intervals and what one of them rests on.

python examples/molecules.py plot.png

For your own files there is the command: graphnn fit --help
"""

import argparse

from matplotlib import pyplot

import graphnn as gnn


def main() -> None:
    parser = argparse.ArgumentParser(description="Learn solubility, and plot the result.")
    parser.add_argument("plot", help="the file for the picture")
    parser.add_argument("--epochs", type=int)
    args = parser.parse_args()

    mols = gnn.data.load("esol")
    model = gnn.models.for_data(mols)
    report = gnn.fit(model, mols, epochs=args.epochs)
    print(report)
    test = mols[report.split[2]]
    value, low, high = (each[:, 0] for each in gnn.predict(model, test, interval=0.9))

    figure, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4), layout="constrained")
    left.errorbar(test.y[:, 0], value, (high - low) / 2, fmt="o", markersize=3, elinewidth=0.5)
    left.axline((0, 0), slope=1, color="grey")
    left.set(xlabel="measured", ylabel="predicted, with its 90% interval")
    # Descriptors belong to no atom, so the network on the graph is explained alone.
    network = model.best
    gnn.fit(network, mols, epochs=args.epochs)
    (aspirin,) = gnn.attribute(network, ["CC(=O)Oc1ccccc1C(=O)O"])
    gnn.draw(aspirin, ax=right)
    figure.savefig(args.plot)


if __name__ == "__main__":
    main()
