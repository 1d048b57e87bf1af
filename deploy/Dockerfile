# From the project's root: docker build --file deploy/Dockerfile --tag contourd .
FROM python:3.11-slim-bookworm AS build
COPY pyproject.toml README.md deploy/constraints.txt /source/
COPY agent /source/agent
COPY pipelines /source/pipelines
# For a GPU, build with --build-arg TORCH_INDEX= so that torch comes with CUDA.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
# Any of chat, ldap and onnx, with commas between them.
ARG EXTRAS=chat
RUN python -m venv /opt/contourd \
    && /opt/contourd/bin/pip install --no-cache-dir --constraint /source/constraints.txt \
        ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"} "/source${EXTRAS:+[$EXTRAS]}"

FROM python:3.11-slim-bookworm
COPY --from=build /opt/contourd /opt/contourd
RUN useradd --system --uid 10001 --no-create-home contourd \
    && install --directory --owner contourd --mode 700 /var/lib/contourd
USER 10001
ENV PATH=/opt/contourd/bin:$PATH \
    CONTOURD_CONFIG=/etc/contourd/contourd.toml \
    MPLCONFIGDIR=/tmp/matplotlib
VOLUME /var/lib/contourd
EXPOSE 11112 8443
ENTRYPOINT ["contourd"]
CMD ["serve"]
