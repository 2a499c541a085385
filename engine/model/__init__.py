"""The torch code that training and evaluation share. Only a job's process imports it."""
