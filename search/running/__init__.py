"""Running a study: the driver, its workers, and Ray Tune between them."""
