"""An ament_python package that pip can install too."""

from glob import glob

from setuptools import find_packages, setup

NAME = "transfusion_py"
X86_LINUX = 'sys_platform == "linux" and platform_machine == "x86_64"'
NOT_X86_LINUX = '(sys_platform != "linux" or platform_machine != "x86_64")'
NUMPY_FOR_CUDA = "numpy<2.5"  # the compiler of numba-cuda crashes on 2.5

setup(
    name=NAME,
    version="0.2.0",
    description="Finds road users in lidar clouds with TransFusion-L, in ROS 2 or without it",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={
        NAME: [
            "py.typed",
            "network/builtin/*",
            "offline/training/legacy/*.pt",
            "offline/recordings/label_tools/*.yaml",
            "offline/reports/*.j*",
            "ros/*.xml",
        ]
    },
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.*")),
        (f"share/{NAME}/config", glob("config/*.*")),
        (f"share/{NAME}/config/nav2", glob("config/nav2/*")),
    ],
    install_requires=[
        "numpy>=1.24",
        "numba>=0.60",
        # numba imports any coverage that it finds, and fails on the one of Ubuntu 22.04.
        "coverage>=7.6.1",
        "scipy",
        # The two builds overwrite each other. A Jetson needs NVIDIA's own.
        f"onnxruntime-gpu>=1.21; {X86_LINUX}",
        f'onnxruntime>=1.21; {NOT_X86_LINUX} and "tegra" not in platform_release',
        "onnx",
        "pydantic>=2.5",
        "msgspec>=0.22",  # an earlier one crashes on a whole number beyond the range of a float
        "PyYAML",
        "rosbags>=0.11",
        "apsw",
        "mcap",
        "zstandard",
        "lz4",
        "python-neo-lzf",
        "huggingface_hub",
        "typer>=0.19",
        "rich",
        "bokeh>=3.4",
        "jinja2",
        "pillow>=10.1",
    ],
    extras_require={
        # In an older PyTorch, a weights file can run code. Its exporter needs the other two.
        "train": ["torch>=2.10", "onnxscript", "onnx-ir"],
        "ray": ["ray"],
        "view": ["rerun-sdk>=0.23"],
        "cuda": ["numba-cuda[cu12]", NUMPY_FOR_CUDA],  # pillars on the GPU, and no more
        # These bring CUDA and cuDNN for the network too. 1.26 is the last runtime for CUDA 12.
        "cuda12": [
            f"onnxruntime-gpu[cuda,cudnn]<1.27; {X86_LINUX}",
            "numba-cuda[cu12]",
            NUMPY_FOR_CUDA,
        ],
        "cuda13": [
            f"onnxruntime-gpu[cuda,cudnn]>=1.27; {X86_LINUX}",
            "numba-cuda[cu13]",
            NUMPY_FOR_CUDA,
        ],
        "test": ["pytest>=7.4"],
    },
    zip_safe=False,
    entry_points={
        "console_scripts": [
            f"transfusion = {NAME}.cli.main:main",
            f"lidar_transfusion_node = {NAME}.cli.node:main",
        ]
    },
)
