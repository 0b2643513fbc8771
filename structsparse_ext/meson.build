cc = meson.get_compiler('c')
libm = cc.find_library('m', required: false)
# Neither flag changes a result; they let square roots and comparisons vectorise.
math_args = cc.get_supported_arguments('-fno-math-errno', '-fno-trapping-math')

instruction_sets = {'portable': []}
dispatch_args = []
if host_machine.cpu_family() == 'x86_64'
  msvc = cc.get_argument_syntax() == 'msvc'
  avx2 = msvc ? ['/arch:AVX2'] : ['-mavx2', '-mfma']
  instruction_sets += {'avx2': avx2}
  dispatch_args += '-DSS_HAVE_AVX2'
  if not msvc
    instruction_sets += {'avx512': avx2 + ['-DSS_AVX2', '-mavx512f', '-mavx512vl', '-mavx512bw', '-mavx512dq']}
    dispatch_args += '-DSS_HAVE_AVX512'
  endif
elif host_machine.cpu_family() == 'aarch64' and cc.get_argument_syntax() != 'msvc'
  instruction_sets += {'neon': []}
  dispatch_args += '-DSS_HAVE_NEON'
endif

# The kernels are written with operators, which fuse into multiply-adds only if the compiler may.
kernel_args = math_args + cc.get_supported_arguments('-ffp-contract=fast')
tables = {
  'kernels': ['simd/kernels.c', []],
  'sampler32': ['simd/sampler/table.c', ['-DSS_SINGLE']],
  'sampler64': ['simd/sampler/table.c', []],
  'solver': ['simd/solver/table.c', []],
  'partition': ['simd/partition/table.c', []],
}
builds = []
foreach name, flags : instruction_sets
  foreach table, recipe : tables
    builds += static_library(
      table + '_' + name, recipe[0],
      c_args: kernel_args + flags + recipe[1] + ['-DSS_BUILD=' + name, '-DSS_' + name.to_upper()],
      include_directories: 'simd',
      gnu_symbol_visibility: 'hidden',
    )
  endforeach
endforeach
simd = static_library(
  'simd', 'simd/dispatch.c',
  c_args: dispatch_args, link_with: builds, gnu_symbol_visibility: 'hidden',
)

directives = [
  'wraparound=False', 'cdivision=True', 'initializedcheck=False', 'auto_pickle=False', 'freethreading_compatible=True',
  'boundscheck=' + (get_option('boundscheck') ? 'True' : 'False'),
]
# Cython's memoryviews and function objects are compiled once, into _shared, in the place of a copy in every module.
cython = meson.get_compiler('cython')
shared = custom_target(
  output: '_shared.c',
  command: [cython.cmd_array(), '-3', '-X', ','.join(directives), '--generate-shared', '@OUTPUT@'],
)
py.extension_module('_shared', shared, limited_api: '3.11', subdir: 'structsparse_ext', install: true)

modules = {
  '.': [
    '_simd', '_matrix', '_sets', '_partition', '_latent', '_steps', '_sums', '_wedge', '_sampler', '_scoring',
    '_bounds', '_inference', 'cython_api', '_checked',
  ],
  '_solver': [
    'cancel', 'runtime', 'loss', 'design', 'sketch', 'dense', 'sparse', 'rows', 'penalty',
    'iterate', 'screening', 'curvature', 'anderson', 'model', 'records',
    'cholesky', 'hessian', 'newton', 'lanes', 'path',
    'proximal',
    'settled', 'gram',
    'subset', 'pivoting',
  ],
}
foreach folder, names : modules
  foreach name : names
    py.extension_module(
      name, folder / name + '.pyx',
      c_args: math_args,
      cython_args: ['-X', ','.join(directives), '-I', meson.project_source_root(), '--shared', 'structsparse_ext._shared'],
      dependencies: libm,
      include_directories: 'simd',
      link_with: name == '_simd' ? simd : [],
      limited_api: '3.11',
      subdir: 'structsparse_ext' / folder,
      install: true,
    )
    if import('fs').exists(folder / name + '.pyi')
      py.install_sources(folder / name + '.pyi', subdir: 'structsparse_ext' / folder)
    endif
  endforeach
endforeach
py.install_sources('_solver/__init__.py', subdir: 'structsparse_ext/_solver')

# An __init__.py beside the sources would shadow the installed package inside a clone.
py.install_sources(
  'package/__init__.py', 'package/py.typed', 'ctypes_api.py', '__init__.pxd', 'cython_api.pxd', '_types.pyi',
  subdir: 'structsparse_ext',
)
py.install_sources('include/structsparse.h', subdir: 'structsparse_ext/include')
