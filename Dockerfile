FROM python:3.11-slim

ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1

COPY pyproject.toml constraints.txt README.md /source/
COPY shared /source/shared
COPY services /source/services
RUN pip install --constraint /source/constraints.txt "/source[s3]" && rm -r /source

# As root, so that any user trusts the kernels. On another CPU type, the service compiles into its home folder.
RUN shardfit compile

RUN useradd --uid 10001 --create-home shardfit && install -d -o shardfit /state
USER 10001
WORKDIR /home/shardfit

ENTRYPOINT ["shardfit"]
CMD ["up", "--host", "0.0.0.0", "--state", "/state"]
