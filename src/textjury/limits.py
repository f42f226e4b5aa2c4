"""Sizes past which input is refused. docs/limits.md lists them."""

TEXT_BYTES = 50_000_000  # one text, line or record
CLASSES = 10_000
JSON_DEPTH = 100
COLUMNS = 2_000  # different fields of JSON records
UNPACKED_BYTES = 2_000_000_000  # what a compressed file may grow to when it is read into memory
UNPACKED_RATIO = 200  # times its own size, which is far past what real text reaches
ANY_RATIO_BYTES = 250_000_000  # below this, the ratio does not matter
