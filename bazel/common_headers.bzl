"""Other projects' headers, parsed once. They are most of what lint and a test's compiler would parse."""

load("@rules_cc//cc:cc_library.bzl", "cc_library")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

visibility("//...")

def clang_flags(context):
    """The flags with which lint parses a target that has this compilation context."""
    lists = {"-D": context.defines, "-I": context.includes, "-iquote": context.quote_includes, "-isystem": context.system_includes}
    flags = [flag + value for flag, values in lists.items() for value in values.to_list()]
    return ["-std=c++20", "-Wthread-safety", "-Xclang", "-fmodules-decluse"] + flags

def _common_headers_impl(ctx):
    context = ctx.attr.library[CcInfo].compilation_context
    header, for_gcc, for_lint = [ctx.actions.declare_file(ctx.label.name + "/" + name) for name in ["common.h", "common.h.gch", "lint.pch"]]
    ctx.actions.symlink(output = header, target_file = ctx.file.source)
    ctx.actions.symlink(output = for_gcc, target_file = ctx.attr.library[OutputGroupInfo].compilation_outputs.to_list()[0])
    ctx.actions.run(
        inputs = depset([header], transitive = [context.headers]),
        outputs = [for_lint],
        executable = ctx.var.get("clang_tidy", "clang-tidy").removesuffix("-tidy"),
        # clang-tidy reads no configuration either. Bazel goes by contents, and not by time stamps.
        arguments = ["--no-default-config", "-Xclang", "-fno-pch-timestamp", "-fpch-instantiate-templates", "-xc++-header", header.path, "-o", for_lint.path] + clang_flags(context),
        mnemonic = "ClangTidy",
        # It holds this checkout's paths.
        execution_requirements = {"no-cache": ""},
    )
    own = cc_common.create_compilation_context(headers = depset([header, for_gcc]), quote_includes = depset([header.dirname]))
    return [
        CcInfo(compilation_context = cc_common.merge_compilation_contexts(compilation_contexts = [context, own])),
        OutputGroupInfo(for_lint = [for_lint, header]),
    ]

_common_headers = rule(
    implementation = _common_headers_impl,
    attrs = {"library": attr.label(providers = [CcInfo]), "source": attr.label(allow_single_file = True)},
)

def common_headers(name, headers, deps):
    """Gives its dependents a "common.h" that includes the headers, and is precompiled."""
    native.genrule(name = name + "_source", outs = [name + ".cc"], cmd = "printf '#include <%s>\\n' {} > $@".format(" ".join(headers)))

    # The object file is the precompiled header, so it is made with the flags of its readers.
    cc_library(name = name + "_object", srcs = [name + ".cc"], copts = ["-std=c++20", "-g1", "-xc++-header"], tags = ["manual"], deps = deps)
    _common_headers(name = name, library = name + "_object", source = name + ".cc", tags = ["manual"], visibility = ["//:__subpackages__"])
