"""ForAug's audits: what a classifier relies on, besides the object."""
