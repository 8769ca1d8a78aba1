"""An ament_python package that pip can install too."""

from glob import glob

from setuptools import find_packages, setup

NAME = "transfusion_py"
X86_LINUX = 'sys_platform == "linux" and platform_machine == "x86_64"'
NOT_X86_LINUX = '(sys_platform != "linux" or platform_machine != "x86_64")'

setup(
    name=NAME,
    version="0.1.0",
    description="Finds road users in lidar clouds with TransFusion-L, in ROS 2 or without it",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={NAME: ["py.typed", "network/builtin/*", "offline/reports/*.j*", "ros/*.xml"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.launch.*")),
        (f"share/{NAME}/config", glob("config/*")),
    ],
    install_requires=[
        "numpy>=1.24",
        "numba>=0.60",
        # numba imports any coverage that it finds, and fails on the one of Ubuntu 22.04.
        "coverage>=7.6.1",
        "scipy",
        # The two builds overwrite each other. A Jetson needs NVIDIA's own.
        f"onnxruntime-gpu>=1.17; {X86_LINUX}",
        f'onnxruntime>=1.17; {NOT_X86_LINUX} and "tegra" not in platform_release',
        "onnx",
        "pydantic>=2.5",
        "PyYAML",
        "rosbags>=0.11",
        "apsw",
        "mcap",
        "zstandard",
        "lz4",
        "python-neo-lzf",
        "huggingface_hub",
        "typer>=0.12",
        "rich",
        "bokeh>=3.4",
        "jinja2",
        "pillow>=10.1",
    ],
    extras_require={
        "train": ["torch>=2.5"],
        "ray": ["ray"],
        "view": ["rerun-sdk"],
        "cuda": ["numba-cuda[cu12]", "numpy<2.5"],  # its compiler crashes on numpy 2.5
        "test": ["pytest"],
    },
    zip_safe=False,
    entry_points={
        "console_scripts": [
            f"transfusion = {NAME}.cli.main:main",
            f"lidar_transfusion_node = {NAME}.cli.node:main",
        ]
    },
)
