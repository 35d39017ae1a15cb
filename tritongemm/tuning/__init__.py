"""Finds the fastest config for each of a user's products, and compiles ahead of time. docs/tuning.md is the manual.

workload, model ──> jobs ──> tasks ──> shortlist ──> tuner ──> a table
                                                       └──> workers, which run compiling and trials
"""
