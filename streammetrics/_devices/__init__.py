"""Work on a GPU that never makes the host wait. These modules import torch, so they load with the first GPU batch.

Nothing here may read a device value, give an output whose size depends on values, or make a device
tensor from a list: each of those waits for the device.
"""
