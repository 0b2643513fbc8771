project('smallest-alpha', 'c', 'cython')

py = import('python').find_installation(pure: false)
site = run_command(
  py, '-c', 'import pathlib, structsparse_ext; print(pathlib.Path(structsparse_ext.__file__).parents[1])',
  check: true,
).stdout().strip()

py.extension_module('smallest_alpha', 'smallest_alpha.pyx', cython_args: ['-I', site], install: true)
py.install_sources('smallest_alpha.pyi')
