"""Measurements through real Flower runs. From the repository: python -m benchmarks.NAME"""
