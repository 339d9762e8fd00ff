"""Protocols, records and errors that every layer shares."""
