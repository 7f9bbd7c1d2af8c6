"""Runs clang-tidy on each translation unit, as actions that Bazel caches. See .ci/lint.

The same parse checks two more things. Locks must be held as their annotations say,
and a file may include only the headers of its own target and of its direct deps.
For the second, each of our targets is described to Clang as a module.
"""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

visibility("//...")

_ModulesInfo = provider("Clang module maps.", fields = {
    "maps": "The maps of the target and of all its deps.",
    "name": "The target's own module.",
})

def _flags(context):
    flags = ["-std=c++20", "-Wthread-safety", "-Xclang", "-fmodules-decluse"] + ["-D" + define for define in context.defines.to_list()]
    for flag, folders in [("-I", context.includes), ("-iquote", context.quote_includes), ("-isystem", context.system_includes)]:
        flags += [flag + folder for folder in folders.to_list()]
    return flags

def _precompiled_header_impl(ctx):
    context = cc_common.merge_compilation_contexts(compilation_contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.deps])
    header = ctx.actions.declare_file(ctx.label.name + ".h")
    ctx.actions.write(header, "".join(["#include <%s>\n" % path for path in ctx.attr.headers]))
    output = ctx.actions.declare_file(ctx.label.name + ".pch")
    ctx.actions.run(
        inputs = depset([header], transitive = [context.headers]),
        outputs = [output],
        executable = ctx.var["clang_tidy"].removesuffix("-tidy"),
        # clang-tidy reads no configuration either. Bazel goes by contents, and not by time stamps.
        arguments = ["--no-default-config", "-Xclang", "-fno-pch-timestamp", "-fpch-instantiate-templates", "-xc++-header", header.path, "-o", output.path] + _flags(context),
        mnemonic = "ClangTidy",
        # It holds this checkout's paths.
        execution_requirements = {"no-cache": ""},
    )
    return [DefaultInfo(files = depset([output, header]))]

# Other projects' headers, parsed once. They are most of what clang-tidy would parse.
precompiled_header = rule(
    implementation = _precompiled_header_impl,
    attrs = {"deps": attr.label_list(providers = [CcInfo]), "headers": attr.string_list()},
)

def _included_sources(ctx):
    return getattr(ctx.rule.files, "additional_compiler_inputs", [])

def _modules(target, ctx):
    name = "//{}:{}".format(target.label.package, target.label.name)
    deps = [dep[_ModulesInfo] for dep in getattr(ctx.rule.attr, "deps", []) if _ModulesInfo in dep]
    module_map = ctx.actions.declare_file(target.label.name + ".tidy/module.modulemap")
    to_root = "../" * module_map.path.count("/")
    lines = ['module "%s" {' % name]
    lines += ['  textual header "%s"' % (to_root + header.path) for header in getattr(ctx.rule.files, "hdrs", [])]
    lines += ['  private textual header "%s"' % (to_root + file.path) for file in _included_sources(ctx)]
    lines += ['  use "%s"' % dep.name for dep in deps]
    ctx.actions.write(module_map, "\n".join(lines + ["}\n"]))
    return _ModulesInfo(name = name, maps = depset([module_map], transitive = [dep.maps for dep in deps]))

def _clang_tidy_impl(target, ctx):
    if CcInfo not in target or target.label.workspace_name:
        return []
    context = target[CcInfo].compilation_context
    modules = _modules(target, ctx)

    # The tests of the public API look at which macros their own includes define.
    has_libtorch = target.label.package != "testing/public_api" and any(["libtorch" in folder for folder in context.system_includes.to_list()])
    precompiled = ctx.files._with_libtorch if has_libtorch else ctx.files._without_libtorch
    flags = _flags(context) + ["-include-pch", precompiled[0].path, "-fmodule-name=" + modules.name]
    flags += ["-fmodule-map-file=" + file.path for file in modules.maps.to_list()]
    inputs = depset(
        [ctx.file._config] + precompiled + _included_sources(ctx),
        transitive = [context.headers, modules.maps],
    )

    # A library with no sources is checked through its headers.
    sources = [file for file in getattr(ctx.rule.files, "srcs", []) if file.extension == "cc"]
    stamps = []
    for source in sources or getattr(ctx.rule.files, "hdrs", []):
        stamps.append(ctx.actions.declare_file("{}.tidy/{}".format(target.label.name, source.basename)))
        ctx.actions.run_shell(
            inputs = depset([source], transitive = [inputs]),
            outputs = stamps[-1:],
            command = 'stamp=$1; shift; "$@" && touch "$stamp"',
            arguments = [stamps[-1].path, ctx.var["clang_tidy"], "--quiet", "--config-file=" + ctx.file._config.path, source.path, "--", "-xc++"] + flags,
            mnemonic = "ClangTidy",
            progress_message = "Linting " + source.short_path,
        )
    return [modules, OutputGroupInfo(tidy = stamps)]

clang_tidy = aspect(
    implementation = _clang_tidy_impl,
    attr_aspects = ["deps"],
    attrs = {
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        "_with_libtorch": attr.label(default = "//bazel:headers_with_libtorch"),
        "_without_libtorch": attr.label(default = "//bazel:headers_without_libtorch"),
    },
)
