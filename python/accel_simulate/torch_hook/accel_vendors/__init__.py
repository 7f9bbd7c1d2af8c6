"""What Python needs of XPU, MPS, MLU and MUSA, on a torch that was built for none of them.

A process has one vendor, so the modules here are written for `native.VENDOR`.
"""
