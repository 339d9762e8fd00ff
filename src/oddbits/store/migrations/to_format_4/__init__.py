"""Migrations from format 3."""
