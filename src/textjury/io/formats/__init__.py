"""One reader a format. Each gives a `Table`, and `detect.open_table` picks among them."""
