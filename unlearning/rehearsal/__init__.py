"""Every client step on a device and on the CPU, without Flower: python -m unlearning.rehearsal"""
