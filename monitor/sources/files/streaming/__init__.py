"""Reads a table's rows in blocks. `table_reader` passes each block through the other modules."""
