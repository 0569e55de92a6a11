FROM python:3.14-slim-trixie AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY client client
COPY cli cli
COPY server server
RUN python -m venv /opt/fourfold \
    && /opt/fourfold/bin/pip install --no-cache-dir --constraint constraints.txt '.[kafka,postgres]' \
    && mkdir /data

FROM python:3.14-slim-trixie
COPY --from=build /opt/fourfold /opt/fourfold
COPY --from=build --chown=10001:10001 /data /data
# On these addresses the server starts only with tokens, client certificates,
# or FOURFOLD_ALLOW_UNAUTHENTICATED=1.
ENV PATH=/opt/fourfold/bin:$PATH \
    FOURFOLD_STORE=/data/fourfold.db \
    FOURFOLD_LISTEN=0.0.0.0:50051 \
    FOURFOLD_HTTP=0.0.0.0:9464
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 50051 9464
ENTRYPOINT ["fourfold"]
CMD ["serve"]
