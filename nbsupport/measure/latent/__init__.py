"""LLB's analyses: its scores, its latent objects, and maps of its features."""
