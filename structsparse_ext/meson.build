cc = meson.get_compiler('c')
libm = cc.find_library('m', required: false)
# Neither flag changes a result; they let square roots and comparisons vectorise.
math_args = cc.get_supported_arguments('-fno-math-errno', '-fno-trapping-math')

instruction_sets = {'portable': []}
dispatch_args = []
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {'avx2': cc.get_argument_syntax() == 'msvc' ? ['/arch:AVX2'] : ['-mavx2', '-mfma']}
  dispatch_args += '-DSS_HAVE_AVX2'
endif

builds = []
foreach name, flags : instruction_sets
  builds += static_library(
    'kernels_' + name, 'simd/kernels.c',
    c_args: math_args + flags + ['-DSS_BUILD=' + name, '-DSS_' + name.to_upper()],
    gnu_symbol_visibility: 'hidden',
  )
endforeach
simd = static_library(
  'simd', 'simd/dispatch.c', c_args: dispatch_args, link_with: builds, gnu_symbol_visibility: 'hidden',
)

directives = [
  'wraparound=False', 'cdivision=True', 'initializedcheck=False', 'auto_pickle=False',
  'boundscheck=' + (get_option('boundscheck') ? 'True' : 'False'),
]
foreach name : ['_matrix', '_sets', '_sampler', '_columns', '_iterate', '_descent', 'cython_api', '_checked']
  py.extension_module(
    name, name + '.pyx',
    c_args: math_args,
    cython_args: ['-X', ','.join(directives), '-I', meson.project_source_root()],
    dependencies: libm,
    include_directories: 'simd',
    link_with: simd,
    limited_api: '3.11',
    subdir: 'structsparse_ext',
    install: true,
  )
  py.install_sources(name + '.pyi', subdir: 'structsparse_ext')
endforeach

# An __init__.py beside the sources would shadow the installed package inside a clone.
py.install_sources(
  'package/__init__.py', 'package/py.typed', '__init__.pxd', 'cython_api.pxd', '_types.pyi',
  subdir: 'structsparse_ext',
)
