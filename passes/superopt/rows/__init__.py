"""Gathers and updates as transfers of numbered rows, which move nothing else of their tensor."""
