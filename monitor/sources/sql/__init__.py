"""Reads a table or view of an external database.

`connection` opens it read-only, and `layout` assigns roles to its columns. `reader` decides with `ranges` which time
ranges to read, fetches them with `queries`, converts their `rows` to readings, and yields those in `pages`.
"""

from monitor.sources.sql.reader import read_batches

__all__ = ["read_batches"]
