"""Times the kernels beside what users run today, and checks that the answers agree."""
