"""The direct verbs of particular vendors."""
