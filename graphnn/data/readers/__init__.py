"""The files that users bring: tables, edge lists and molecules."""
