"""Compiles several source files as one, so that their headers are parsed once."""

visibility("//...")

def _unity_source_impl(ctx):
    source = ctx.actions.declare_file(ctx.label.name + ".cc")

    # Only the root of this repository is on the include path, also when another one builds it.
    paths = [file.owner.package + "/" + file.owner.name for file in ctx.files.srcs]
    ctx.actions.write(source, "".join(['#include "{}"\n'.format(path) for path in paths]))
    return [DefaultInfo(files = depset([source]))]

unity_source = rule(
    implementation = _unity_source_impl,
    attrs = {"srcs": attr.label_list(allow_files = [".cc"])},
)
