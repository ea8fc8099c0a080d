"""The processes that compile and judge side by side, on this machine or a cluster, and the HTTP service over them."""
