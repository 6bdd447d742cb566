"""Liang and Srikant, *Why Deep Neural Networks for Function Approximation?*"""
