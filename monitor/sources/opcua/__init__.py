"""Reads the raw history of an OPC UA server's variables (OPC 10000-11, ReadRawModifiedDetails)."""
