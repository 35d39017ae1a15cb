"""Flat weights under torch's rules: the product, the layers that hold them, and whole models.

load ──> convert ──> layers ──> frozen ──> linear ──> plans
"""
