FROM python:3.11-slim

# The kernels' cache lives outside site-packages, where the service's user can add to it on another CPU type.
ENV NUMBA_CACHE_DIR=/var/cache/shardfit PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1

COPY pyproject.toml constraints.txt README.md /source/
COPY shared /source/shared
COPY services /source/services
RUN pip install --constraint /source/constraints.txt "/source[s3]" && rm -r /source

RUN useradd --uid 10001 --create-home shardfit && install -d -o shardfit /state /var/cache/shardfit
USER 10001
WORKDIR /home/shardfit
RUN shardfit compile

ENTRYPOINT ["shardfit"]
CMD ["up", "--host", "0.0.0.0", "--state", "/state"]
