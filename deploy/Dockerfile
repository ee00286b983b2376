# From the root of the repository: docker build -f deploy/Dockerfile -t stream-nb .
FROM python:3.11-slim AS base
# Numba keys compiled kernels by CPU model. With "generic" they suit any host of this architecture.
ENV PATH=/opt/stream-nb/bin:$PATH \
    NUMBA_CPU_NAME=generic \
    HF_HOME=/opt/stream-nb/encoders

FROM base AS build
COPY pyproject.toml README.md deploy/constraints.txt /src/
COPY stream_nb /src/stream_nb
RUN python -m venv /opt/stream-nb \
    && /opt/stream-nb/bin/pip install --no-cache-dir --constraint /src/constraints.txt \
        "/src[protobuf,msk,embeddings]"
COPY deploy/image /src/image
RUN NUMBA_CACHE_DIR=/opt/stream-nb/kernels python /src/image/compile_kernels.py \
    && chmod -R a+rX /opt/stream-nb/kernels \
    && install -m 755 /src/image/entrypoint /opt/stream-nb/bin/entrypoint
# A hub name, whose files then need no network. ENCODING=static adds its table.
ARG ENCODER=""
ARG ENCODING=full
RUN python /src/image/fetch_encoder.py "$ENCODER" "$ENCODING" \
    && mkdir -p "$HF_HOME" \
    && chmod -R a+rX "$HF_HOME"

FROM base
COPY --from=build /opt/stream-nb /opt/stream-nb
# A new Docker volume takes its owner from this folder.
RUN install -d -o 10001 -g 10001 -m 700 /var/lib/stream-nb
VOLUME /var/lib/stream-nb
# Only /tmp and the volume are written to. The cache is one level down, in a folder that the worker
# makes and so can keep private, because the top of a Kubernetes volume belongs to root.
ENV HOME=/tmp \
    NUMBA_CACHE_DIR=/tmp/kernels \
    STREAM_NB_WORKER__DIRECTORY=/var/lib/stream-nb/cache
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
EXPOSE 9464
ENTRYPOINT ["entrypoint"]
CMD ["stream-nb", "run"]
