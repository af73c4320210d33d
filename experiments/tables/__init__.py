"""Synthesis, imputation and anomalies on real tables, beside the tools that do only one."""
