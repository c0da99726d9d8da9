"""Size limits above which a file is refused, and the block sizes in which it is read."""

MAX_BYTES = 50 * 2**30  # of a file, or of an archive's unpacked contents
MAX_COMPRESSION_RATIO = 500  # typical tables compress by a factor of about 10
MAX_ARCHIVE_FILES = 10_000
MAX_ARCHIVE_DEPTH = 2
MAX_WORKBOOK_BYTES = 2**30  # unpacked; an entire sheet is loaded into memory
MAX_JSON_BYTES = 2**28  # of one JSON value, which is loaded into memory; JSON Lines are streamed
MAX_SHEET_CELLS = 30_000_000
MAX_LINE_LENGTH = 1_000_000
MAX_COLUMNS = 10_000
MAX_SIGNALS = 50_000
MAX_NAME_LENGTH = 200
MAX_FOOTER_LINES = 50

# A sheet's head is its first rows, from which the table's structure is inferred.
HEAD_ROWS = 1_000
HEAD_CHARACTERS = 2 * 2**20

BLOCK_CHARACTERS = 16 * 2**20
BLOCK_CELLS = 1_000_000
