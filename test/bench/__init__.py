"""Benchmarks. docs/performance.md describes the method."""
