project(
  'structsparse', 'c', 'cython',
  version: '0.3.0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)

if get_option('old_glibc')
  add_project_arguments('-include', meson.project_source_root() / 'structsparse_ext/old_glibc.h', language: 'c')
endif

subdir('structsparse_ext')

# install_subdir takes no patterns.
package = meson.project_source_root() / 'src/structsparse'
find_caches = 'import glob, sys; print(*glob.glob("**/__pycache__", root_dir=sys.argv[1], recursive=True))'
caches = run_command(py, '-c', find_caches, package, check: true).stdout().split()
install_subdir('src/structsparse', install_dir: py.get_install_dir(), exclude_directories: caches)
