"""A library's headers, without linking it."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

visibility("//...")

def _headers_of_impl(ctx):
    return [CcInfo(compilation_context = ctx.attr.library[CcInfo].compilation_context)]

headers_of = rule(
    implementation = _headers_of_impl,
    attrs = {"library": attr.label(providers = [CcInfo])},
)
