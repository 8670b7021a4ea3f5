"""What plugins provide, and how they are found. Only network.py and checks.py import torch."""
