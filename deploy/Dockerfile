# Build from the repository's root: docker build -f deploy/Dockerfile .
FROM python:3.14-slim

# torch is installed first, or pip takes the build with gigabytes of CUDA. For a GPU, name the index of that build.
# That index lacks the pinned versions of its dependencies, so they come with the project's.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY constraints.txt /source/
RUN pip install --no-cache-dir --constraint /source/constraints.txt --no-deps --index-url "$TORCH_INDEX" torch

COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[dask,mqtt,oidc,opcua]" \
    && useradd --uid 1000 --create-home monitor \
    && install -d -o monitor -m 700 /backups

USER 1000
WORKDIR /home/monitor
EXPOSE 8501
HEALTHCHECK --start-period=60s --timeout=20s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8501/api/health?require_worker')"]
ENTRYPOINT ["monitor"]
CMD ["serve", "--host", "0.0.0.0"]
