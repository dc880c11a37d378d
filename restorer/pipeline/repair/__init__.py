"""Dust and scratch removal: a streaming stage that follows the denoiser."""
