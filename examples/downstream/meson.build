project('smallest-alpha', 'c', 'cython')

py = import('python').find_installation(pure: false)
include = run_command(
  py, '-c', 'import structsparse_ext; print(structsparse_ext.get_include())',
  check: true,
).stdout().strip()

# Cython looks for structsparse_ext/cython_api.pxd two folders above the C header.
py.extension_module('smallest_alpha', 'smallest_alpha.pyx', cython_args: ['-I', include / '../..'], install: true)
py.extension_module('timed_path', 'timed_path.c', c_args: ['-I' + include], install: true)
py.extension_module('complexity_limits', 'complexity_limits.c', c_args: ['-I' + include], install: true)
py.install_sources('smallest_alpha.pyi', 'timed_path.pyi', 'complexity_limits.pyi')
