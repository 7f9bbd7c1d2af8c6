workspace(name = "accel")

load("//third_party:deps.bzl", "accel_dependencies")

accel_dependencies()
