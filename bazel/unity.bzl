"""Compiles several source files as one, so that their headers are parsed once."""

visibility("//...")

def _unity_source_impl(ctx):
    source = ctx.actions.declare_file(ctx.label.name + ".cc")
    ctx.actions.write(source, "".join(['#include "{}"\n'.format(file.path) for file in ctx.files.srcs]))
    return [DefaultInfo(files = depset([source]))]

unity_source = rule(
    implementation = _unity_source_impl,
    attrs = {"srcs": attr.label_list(allow_files = [".cc"])},
)
