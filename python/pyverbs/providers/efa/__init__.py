"""Direct verbs of Amazon's Elastic Fabric Adapter."""
