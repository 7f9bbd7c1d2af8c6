"""The C++ rules as this repository uses them."""

load("@rules_cc//cc:cc_binary.bzl", "cc_binary")
load("@rules_cc//cc:cc_library.bzl", "cc_library")
load("@rules_cc//cc:cc_test.bzl", "cc_test")
load("//testing:defs.bzl", "accel_sim_test")
load(":unity.bzl", "unity_source")

visibility("//...")

# Other repositories build our sources with their own flags.
_COPTS = ["-std=c++20"]

# For code that runs at each simulated operator. Tests are seldom built optimised.
HOT_PATH = ["-O3", "-DNDEBUG"] + select({
    "@bazel_tools//src/conditions:linux": [
        # Without this, GCC inlines no exported function in position-independent code.
        "-fno-semantic-interposition",
        # An inline function that is called may be the program's own unoptimised copy.
        "-fvisibility-inlines-hidden",
        "-finline-limit=400",
        "--param=inline-unit-growth=200",
        # Clang has no use for the last two.
        "-Wno-ignored-optimization-argument",
        "-Wno-unused-command-line-argument",
    ],
    "//conditions:default": [],
})

# Visibility of targets that the rest of this repository, and no one else, may use.
INTERNAL = ["//:__subpackages__"]
PUBLIC = ["//visibility:public"]

def accel_library(name, srcs = [], copts = [], unity = False, **kwargs):
    """A cc_library whose headers are included as accel/<path>.

    Args:
      name: The library's name.
      srcs: Its .cc files.
      copts: In addition to the language standard.
      unity: Whether to compile srcs as one file. Each file that includes LibTorch
        spends seconds on its headers. The files' private names must not collide.
      **kwargs: Passed to cc_library.
    """
    if unity:
        unity_source(name = name + "_unity", srcs = srcs, testonly = kwargs.get("testonly"))
        kwargs["additional_compiler_inputs"] = srcs
        srcs = select({
            Label("//bazel:separate_compilation"): srcs,
            "//conditions:default": [name + "_unity"],
        })
    cc_library(
        name = name,
        srcs = srcs,
        copts = _COPTS + copts,
        include_prefix = "accel",
        strip_include_prefix = "/",
        **kwargs
    )

def _uses_libtorch(deps):
    return "//third_party:libtorch" in deps or "//device:accel" in deps

def _with_common_headers(deps = [], copts = [], **kwargs):
    # The tests of the public API show that its headers need no others before them.
    if native.package_name() == "testing/public_api":
        return dict(kwargs, deps = deps, copts = _COPTS + copts)
    headers = "//bazel:headers_with_libtorch" if _uses_libtorch(deps) else "//bazel:headers_without_libtorch"

    # Bazel learns what to rebuild from the headers that GCC says it has read.
    list_headers = select({"@bazel_tools//tools/cpp:gcc": ["-fpch-deps"], "//conditions:default": []})
    return dict(kwargs, deps = deps + [headers], copts = _COPTS + ["-include", "common.h"] + copts + list_headers)

def accel_binary(name, copts = [], **kwargs):
    """A cc_binary whose source is <name>.cc unless srcs says otherwise."""
    kwargs.setdefault("srcs", [name + ".cc"])
    is_for_tests = kwargs.get("testonly") and _uses_libtorch(kwargs.get("deps", []))
    cc_binary(name = name, **(_with_common_headers(copts = copts, **kwargs) if is_for_tests else dict(kwargs, copts = _COPTS + copts)))

def accel_test(name, deps = [], **kwargs):
    """A GoogleTest cc_test whose source is <name>.cc unless srcs says otherwise."""
    kwargs.setdefault("srcs", [name + ".cc"])
    kwargs.setdefault("size", "small")
    cc_test(name = name, **_with_common_headers(deps + ["//testing/internal:status_matchers", "@googletest//:gtest_main"], **kwargs))

def accel_vendor_test(name, deps = [], **kwargs):
    """An accel_sim_test with the defaults of accel_test."""
    kwargs.setdefault("srcs", [name + ".cc"])
    kwargs.setdefault("size", "small")
    accel_sim_test(name = name, **_with_common_headers(deps + ["//testing/internal:status_matchers", "//third_party:libtorch"], **kwargs))
