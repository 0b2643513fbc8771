project(
  'structsparse', 'c', 'cython',
  version: '0.1.0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)

subdir('structsparse_ext')

caches = ['__pycache__']
foreach package : [
  '_base', '_matrix', '_sampler', '_statistics', 'bounds', 'certificates', 'estimators', 'formulas', 'losses',
  'solvers', 'solvers/gram', 'solvers/methods', 'structures',
]
  caches += package / '__pycache__'
endforeach
install_subdir('src/structsparse', install_dir: py.get_install_dir(), exclude_directories: caches)
