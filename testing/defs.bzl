"""Runs one test file on several simulated vendors."""

load("@rules_cc//cc:cc_library.bzl", "cc_library")
load("@rules_cc//cc:cc_test.bzl", "cc_test")

# Grows when accel gains a vendor. Name your own list to keep it fixed.
ALL_VENDORS = ["cuda", "rocm", "xpu", "mps", "mlu", "musa"]

def accel_sim_test(name, srcs, vendors = ALL_VENDORS, deps = [], copts = [], env = {}, **kwargs):
    """Declares a test <name>_<vendor> for each vendor, and a suite <name> of them all.

    In the tests, `accel::sim::ScopedMachine machine;` is that vendor's machine.
    The sources are compiled once, with line numbers for hazard reports, which
    --strip=never keeps.

    Args:
      name: The suite's name.
      srcs: The test's sources.
      vendors: Vendors, which get two devices each (MPS one), or whole machine specs such as "cuda=8".
      deps: In addition to the simulator, LibTorch and GoogleTest's main.
      copts: For compiling srcs.
      env: As for cc_test.
      **kwargs: Passed to each cc_test.
    """
    cc_library(
        name = name + "_sources",
        testonly = True,
        srcs = srcs,
        copts = ["-std=c++20", "-g1"] + copts,
        linkstatic = True,
        tags = kwargs.get("tags", []),
        visibility = ["//visibility:private"],
        deps = deps + [Label("//testing:sim")],
        alwayslink = True,
    )
    tests = []
    for vendor in vendors:
        tests.append(name + "_" + "".join([c if c.isalnum() else "_" for c in vendor.elems()]))
        spec = vendor if "=" in vendor else vendor + ("=1" if vendor.startswith("mps") else "=2")
        cc_test(
            name = tests[-1],
            env = dict(env, ACCEL_TEST_MACHINE = spec),
            deps = [name + "_sources", Label("@googletest//:gtest_main")],
            **kwargs
        )
    native.test_suite(name = name, tests = tests, tags = kwargs.get("tags", []))
