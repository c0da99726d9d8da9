"""The database: its schema, and the queries that several features share.

A query function takes the `Connection` of a transaction from `Database.read` or `Database.write`.
"""
