# Install what an image needs besides PyTorch and fedforget, and remove what it never runs.
# Usage: sh install.sh server|client EXTRAS
set -eu
python requirements.py "$1" "$2" > needed.txt
sed -i -E '/^torch(vision)?==/d' constraints.txt # a build argument may have chosen others
pip install --constraint constraints.txt --requirement needed.txt
pip uninstall --yes uv # with which Flower would install an app's dependencies

cd "$(python -c 'import site; print(site.getsitepackages()[0])')"
rm -rf torch/test torch/include pyarrow/tests pyarrow/include pyarrow/*flight*
find torch/bin -type f ! -name torch_shm_manager -delete
strip opendp/lib/*.so torch/lib/libtorch_cpu.so
