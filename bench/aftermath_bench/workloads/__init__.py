"""Seeded inputs shaped like real model outputs, and the sets of workloads made of them."""
