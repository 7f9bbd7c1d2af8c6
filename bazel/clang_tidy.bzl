"""Runs clang-tidy on each C++ source, as actions that Bazel caches. See .ci/lint."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

visibility("//...")

def _flags(context):
    flags = ["-std=c++20"] + ["-D" + define for define in context.defines.to_list()]
    for flag, folders in [("-I", context.includes), ("-iquote", context.quote_includes), ("-isystem", context.system_includes)]:
        flags += [flag + folder for folder in folders.to_list()]
    return flags

def _clang_tidy_impl(target, ctx):
    if CcInfo not in target:
        return []
    context = target[CcInfo].compilation_context
    stamps = []
    for source in getattr(ctx.rule.files, "srcs", []):
        if source.extension != "cc":
            continue
        stamps.append(ctx.actions.declare_file("{}.tidy/{}".format(target.label.name, source.basename)))
        ctx.actions.run_shell(
            inputs = depset([source, ctx.file._config], transitive = [context.headers]),
            outputs = stamps[-1:],
            command = 'stamp=$1; shift; "$@" && touch "$stamp"',
            arguments = [stamps[-1].path, ctx.var["clang_tidy"], "--quiet", "--config-file=" + ctx.file._config.path, source.path, "--"] + _flags(context),
            mnemonic = "ClangTidy",
            progress_message = "Linting " + source.short_path,
        )
    return [OutputGroupInfo(tidy = stamps)]

clang_tidy = aspect(
    implementation = _clang_tidy_impl,
    attrs = {"_config": attr.label(default = "//:.clang-tidy", allow_single_file = True)},
)
